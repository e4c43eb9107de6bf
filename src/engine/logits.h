// Passes over a row of logits. A row is long and few of its logits matter, so most are passed over a run at a time.
#pragma once

// The first token from `first` on whose logit is above `threshold` or is not a number, or else `count`.
int em_next_logit_above(const float *logits, int first, int count, float threshold);

// Not a number, if any logit is none.
float em_highest_logit(const float *logits, int count);

// What to subtract from a logit to get its log-probability.
float em_log_sum_exp(const float *logits, int count);
