"""The anchor graph (Liu, He and Chang, ICML 2010), through which rows without a label help a classifier."""
