"""The numbers of the forecast, the correction and the plan. `--study ablation` shows what each is worth."""

# The prior. ROUGHNESS, USUAL_MISS and JACOBIAN_DOUBT are fitted to real models' published figures.
LAYOUT = 0.3  # the noise ratio at which a latent's layout settles, over the root of its element count
STIRRED_DECAY = 0.7  # what fresh noise or CFG++ stirs up again falls as this power of the noise ratio
ROUGHNESS = 0.04  # the random walk in the velocity, beside a slope that wanders with strength 1
NOISE_FOLLOWED = 0.2  # the share of a sampler's fresh noise that the denoiser follows; more leaves speckle

# The filter
SMOOTH_MISS = 0.7  # a smooth model's forecasts miss by this much; any more is noise, which the denoiser removes
USUAL_MISS = 0.8  # assumed by the plan, and by a run until it has measured its own
JACOBIAN_DOUBT = 0.2  # the relative error of the assumed Jacobian

# The plan
LIMIT = 0.025  # the most variance that any plan may leave in the result; limit.py lowers it for most

# Telling samplers apart
FRESH = 0.08  # new noise, as a share of all the noise, below which it is ignored
RENOISED = 0.9  # the share above which a step has nothing in common with the one before
RISE = 1.06  # samplers that understate sigma to add detail rise by less than this when they stop
