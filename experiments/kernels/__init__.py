"""How fast are our kernels, by their estimates?"""
