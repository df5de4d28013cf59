"""The only torch and Triton code. It runs in the user's interpreter, and the app never imports it.

The transport unpacks this folder under another package name, so every import here is relative.
"""
