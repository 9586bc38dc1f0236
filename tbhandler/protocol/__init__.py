"""What a sender and its handlers tell each other."""
