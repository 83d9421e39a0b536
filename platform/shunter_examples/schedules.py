"""The ETL example's calendar. It runs only while workers are asked to load this module too."""

from shunter_examples.etl import close_day, close_month, sync

sync.schedule("5 * * * *", zone="UTC")
close_day.schedule("0 6 * * *", zone="UTC")
close_month.schedule("0 2 1 * *", zone="UTC")
