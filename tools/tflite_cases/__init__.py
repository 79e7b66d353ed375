"""TFLite models, with the results that TFLite Micro or LiteRT gives for them."""
