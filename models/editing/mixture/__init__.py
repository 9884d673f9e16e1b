"""The default method. It needs no labels: reads over a reference T show what a true U looks like."""
