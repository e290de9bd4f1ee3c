"""Does a wrong kernel get through, or a right one get refused?"""
