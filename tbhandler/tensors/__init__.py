"""Any framework's arrays, and the way from their devices to the host."""
