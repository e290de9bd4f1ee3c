"""How near does the search come to the best config?"""
