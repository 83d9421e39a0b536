from benchmarks import work
from shunter import job

nothing = job(name="nothing")(work.nothing)
stamp = job(name="stamp")(work.stamp)
nap = job(name="nap")(work.nap)
