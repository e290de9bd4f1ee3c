"""`autotune doctor`: what is installed, what to fix, and whether a card agrees with us."""
