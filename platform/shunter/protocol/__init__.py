"""What clients, workers and the dispatcher agree on: messages, options and states."""
