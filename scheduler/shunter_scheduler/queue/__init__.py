"""The waiting jobs, in the order of the policy."""
