"""Agents who see a signal or a state before they act. Each is still one chooser, whose point is a whole strategy."""
