"""The workers, their free room, and what a job needs of them."""
