"""When a value is written: the schedule, the window and rounds, and the handlers."""
