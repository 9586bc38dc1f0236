"""Grey and white matter in a real brain scan: Dice per class, and volumes with overlays.

    tbhandler train configs/brain_segmentation.ini

The scan and its tissue maps are the ICBM152 2009 template (Fonov and others, McConnell Brain
Imaging Centre, Montreal Neurological Institute), as nilearn ships it.
"""

import keras
import numpy as np
import tensorflow as tf
from nilearn import datasets

import tbhandler as tb
from tbhandler.engine import Application

TISSUES = {"grey": 1, "white": 2}


def load_halves():
    """The scan and its labels. Left and right are mirror images, so the split is front and back."""
    scan, grey, white = (
        load(resolution=2).get_fdata().T[::-1, ::-1].astype(np.float32)
        for load in (
            datasets.load_mni152_template,
            datasets.load_mni152_gm_template,
            datasets.load_mni152_wm_template,
        )
    )
    labels = np.argmax([1 - grey - white, grey, white], axis=0)
    both = np.stack([scan, labels], axis=-1).astype(np.float32)
    return dict(zip((tb.TRAIN, tb.VALID), np.array_split(both, 2, axis=1), strict=True))


def dice(outputs):
    def overlap(label):
        found, true = (outputs[name].numpy() == label for name in ("prediction", "labels"))
        total = found.sum() + true.sum()
        return 2 * (found & true).sum() / total if total else None

    return {tissue: overlap(label) for tissue, label in TISSUES.items()}


def volumes(outputs):
    scan = outputs["scan"][0]
    return {
        "prediction": tb.Volume(scan, labels=outputs["prediction"][0], axis=1),
        "prediction_planes": tb.Volume(scan, labels=outputs["prediction"][0], planes=True),
        "truth_planes": tb.Volume(scan, labels=outputs["labels"][0], planes=True),
    }


class Tissues(Application):
    def build(self, filters: int = 8, patch: int = 20):
        self.halves, self.patch = load_halves(), patch
        layers = [keras.layers.Conv3D(filters, 3, padding="same", activation="relu") for _ in "ab"]
        self.model = keras.Sequential([*layers, keras.layers.Conv3D(3, 1)], name="tissues")
        self.outputs_collector.add("dice", dice)
        self.outputs_collector.add("brain", volumes, tb.HEAVY_SUMMARIES, phase=tb.VALID)

    def dataset(self, phase, start_step):
        half = tf.constant(self.halves[phase])
        if phase == tb.VALID:  # one batch, since a mean of Dice scores is not the whole's
            return tf.data.Dataset.from_tensors(half[None])
        inner, size = half[15:-15, 15:, 15:-15], (*[self.patch] * 3, 2)
        seeds = tf.data.Dataset.counter(start_step * self.batch_size)
        patches = seeds.map(lambda n: tf.image.stateless_random_crop(inner, size, (self.seed, n)))
        return patches.batch(self.batch_size)

    def forward(self, batch, training):
        scan, labels = batch[..., :1], tf.cast(batch[..., 1], tf.int64)
        logits = self.model((scan - 0.7) * 5, training=training)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        return {"loss": loss, "scan": scan, "labels": labels, "prediction": tf.argmax(logits, -1)}
