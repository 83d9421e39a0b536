"""The operator's dashboard, Flower's proxy, /metrics and /healthz."""
