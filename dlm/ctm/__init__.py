"""Latent Dirichlet allocation, the baseline that the correlated topic model has to beat."""

from dlm.ctm.baseline import lda_completion_loss, lda_topics

__all__ = ["lda_completion_loss", "lda_topics"]
