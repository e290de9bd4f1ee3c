"""How near are the estimates to published timings of real cards?"""
