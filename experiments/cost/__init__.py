"""How much time and memory does the tool itself take?"""
