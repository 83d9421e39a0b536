from shunter_jobs.housekeeping import Chore

CHORES: list[Chore] = []
