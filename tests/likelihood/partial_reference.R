# Writes partial_reference.json, from the table of test_partial.py: Rscript partial_reference.R table.csv
library(survival)
d <- read.csv(commandArgs(TRUE)[1])
model <- Surv(entry, time, event) ~ x + arm + strata(site)
fit <- coxph(model, d)
curve <- summary(survfit(fit, data.frame(x = 0.5, arm = "b", site = 1), conf.type = "log-log"), times = c(2, 6, 15))
sets <- clogit(case ~ x + arm + strata(set), d)
errors <- function(fit) sqrt(diag(vcov(fit)))
answers <- list(
  cox = coef(fit), cox_se = errors(fit), cox_loglik = fit$loglik[2],
  clustered = errors(coxph(model, d, cluster = id)),
  weighted = coef(coxph(model, d, weights = weight)), weighted_se = errors(coxph(model, d, weights = weight)),
  curve = cbind(curve$surv, curve$std.err, curve$lower, curve$upper), drift = cox.zph(fit)$table[, "chisq"],
  sets = coef(sets), sets_se = errors(sets), sets_loglik = sets$loglik[2]
)
jsonlite::write_json(answers, "partial_reference.json", digits = 10, auto_unbox = TRUE)
