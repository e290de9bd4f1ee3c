"""Does a search survive crashes, kills and bad files?"""
