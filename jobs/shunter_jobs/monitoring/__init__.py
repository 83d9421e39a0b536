"""What operators watch: totals over time, the dashboard, alerts, metrics and health."""
