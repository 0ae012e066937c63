# Lifetimes with a constant hazard, some of which had not ended when the study did.
param lambda : positive

data     event
observed time ~ Censored(Exponential(rate=lambda), event=event)
