"""From a derivation to code: a tensor program, and the back ends that turn it into something that runs."""
