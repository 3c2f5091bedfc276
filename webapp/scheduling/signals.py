from django.dispatch import Signal

round_done = Signal()  # worker: sent in each worker as often as its reaper sweeps, to re-send lost messages
