"""The hand-set numbers of the forecast, the correction and the plan. `--study ablation` shows what each is worth."""

# The prior
LAYOUT = 0.3  # the noise ratio at which a latent's layout settles, over the root of its element count
STIRRED_DECAY = 0.7  # what fresh noise or CFG++ stirs up again falls as this power of the noise ratio
ROUGHNESS = 0.002  # the random walk in the velocity, beside a slope that wanders with strength 1
NOISE_FOLLOWED = 0.2  # the share of a sampler's fresh noise that the denoiser follows; more leaves speckle

# The filter
SMOOTH_MISS = 0.7  # a smooth model's forecasts miss by this much; any more is noise, which the denoiser removes
USUAL_MISS = 0.9  # assumed by the plan, and by a run until it has measured its own
JACOBIAN_DOUBT = 0.25  # the relative error of the assumed Jacobian
SURPRISE = 3.0  # a change this many times the forecast one is a jump

# The plan
PROGRESS = 0.36  # long runs have equal gaps in this power of the noise ratio; Gaussian pictures give 2/5
LEAD = 10.0  # the variance of just using fewer steps must be this many times ours
LIMIT = 1.3e-4  # the most variance allowed in the result, over τ²; a τ below the default has the default's
CAUTION = 5.0  # the limit is this many times lower for each doubt about the solver

# Telling samplers apart
FRESH = 0.08  # new noise, as a share of all the noise, below which it is ignored
RENOISED = 0.9  # the share above which a step has nothing in common with the one before
RISE = 1.06  # samplers that understate sigma to add detail rise by less than this when they stop
