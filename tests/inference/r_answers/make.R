# Writes the data and R's answers that test_answers_against_r.py reads. Run it in this folder: Rscript make.R
library(emmeans)
library(survival)
set.seed(1)
n <- 70
d <- data.frame(
  dose = sample(c("a", "b", "c", "d"), n, TRUE, c(4, 3, 2, 1.5)), sex = sample(c("f", "m"), n, TRUE), x = round(rnorm(n), 3)
)
shift <- c(a = 0, b = 0.3, c = 0.7, d = 0.4)[d$dose] + 0.3 * d$x + 0.3 * (d$sex == "m")
life <- round(rweibull(n, 1.5, 10 * exp(shift)), 3)
d <- transform(d, y = round(rnorm(n, shift), 3), n = rpois(n, 3 * exp(shift)), t = pmin(life, 22), e = as.integer(life < 22))
write.csv(d, "trial.csv", row.names = FALSE, quote = FALSE)

columns <- function(table, names) setNames(as.list(as.data.frame(table)[names(names)]), names)
tests <- function(table) list(term = rownames(table)[-1], df = table$Df[-1], pvalue = table[-1, ncol(table)])
linear <- lm(y ~ dose + sex + x, d)
counts <- glm(n ~ dose + sex + x, poisson, d, control = list(epsilon = 1e-12))
crossed <- glm(n ~ dose * sex + x, poisson, d, control = list(epsilon = 1e-12))
weibull <- survreg(Surv(t, e) ~ dose + x, d)
means <- emmeans(linear, "dose", weights = "proportional")
rates <- emmeans(counts, "dose", counterfactuals = "dose")
held <- regrid(emmeans(counts, "dose", at = list(x = 1, sex = "m")))
ends <- c(lower.CL = "lower", upper.CL = "upper")
compared <- function(method) {
  found <- summary(contrast(means, method), infer = TRUE, adjust = "mvt")
  columns(found, c(contrast = "label", estimate = "estimate", ends, p.value = "pvalue"))
}
at <- data.frame(dose = "c", x = 0.5)
quantiles <- predict(weibull, at, type = "quantile", p = c(0.1, 0.5, 0.9), se.fit = TRUE)
times <- quantiles$fit
cox <- coxph(Surv(ceiling(t), e) ~ dose + x + strata(sex), d)
cox_curve <- summary(survfit(cox, cbind(at, sex = "m"), conf.type = "log-log"), times = c(3, 10.5, 21))
answers <- list(
  cox = list(estimate = cox_curve$surv, se = cox_curve$std.err, lower = cox_curve$lower, upper = cox_curve$upper),
  cox_terms = tests(drop1(cox, ~ dose + x, test = "Chisq")),
  versions = sapply(c("base", "emmeans", "survival"), function(name) paste(name, packageVersion(name))),
  means = columns(summary(means), c(emmean = "estimate", ends)),
  pairs = compared("revpairwise"),
  control = compared("trt.vs.ctrl"),
  rates = columns(summary(rates), c(rate = "estimate", SE = "se")),
  held = columns(summary(held), c(rate = "estimate", SE = "se")),
  held_pairs = columns(summary(contrast(held, "revpairwise")), c(estimate = "estimate", SE = "se")),
  linear_terms = tests(drop1(linear, test = "F")),
  count_terms = tests(drop1(crossed, test = "LRT")),
  main_effects = tests(drop1(counts, test = "LRT")),
  life_terms = tests(drop1(weibull, test = "Chisq")),
  rate_ratios = columns(exp(cbind(estimate = coef(counts), confint(counts)))[-1, ], c(estimate = "estimate", `2.5 %` = "lower", `97.5 %` = "upper")),
  time_ratios = exp(coef(weibull))[-1],
  hazard_ratios = exp(-coef(weibull) / weibull$scale)[-1],
  curve = list(
    time = times, time_se = quantiles$se.fit,
    density = dsurvreg(times, predict(weibull, at, type = "lp"), weibull$scale)
  )
)
writeLines(jsonlite::toJSON(answers, digits = I(9), pretty = TRUE), "answers.json")
