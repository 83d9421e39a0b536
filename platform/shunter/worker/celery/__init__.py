"""The worker's Celery side: the consumer, and the gate between prefetch and pool."""
