"""What users and operators do: submit, cancel, upload, schedule and be notified."""
