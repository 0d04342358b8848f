"""The splits of a verify step in Gluon, for sm_90. Triton's interpreter cannot run them."""
