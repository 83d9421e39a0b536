"""Lanes in the order of the policy.

Lanes of one shape share a shelf, so one failed fit passes over all of them.
"""

from bisect import bisect_left, insort

from shunter_scheduler.queue.lanes import Entry, Lane


class Shelves:
    def __init__(self) -> None:
        self.front: list[Entry] = []  # the first of each shelf, in order
        self._by_shape: dict[tuple[object, ...], list[Entry]] = {}

    def add(self, lane: Lane) -> None:
        shelf = lane.shelf = self._by_shape.setdefault(lane.need.shape, [])
        insort(shelf, lane.entry)
        if shelf[0] is lane.entry:
            if len(shelf) > 1:
                del self.front[bisect_left(self.front, shelf[1])]
            insort(self.front, lane.entry)

    def remove(self, lane: Lane) -> None:
        shelf, lane.shelf = lane.shelf, None
        if shelf is None:
            return
        place = bisect_left(shelf, lane.entry)
        del shelf[place]
        if place == 0:
            del self.front[bisect_left(self.front, lane.entry)]
            if shelf:
                insort(self.front, shelf[0])
            else:
                del self._by_shape[lane.need.shape]
