"""Running benchmarks: planning runs, replaying stored calls, and sending the rest."""
