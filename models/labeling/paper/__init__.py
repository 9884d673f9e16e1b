"""The features and network of Maier et al. 2020, kept so that published results can be reproduced."""
