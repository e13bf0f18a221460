# Times glmnet on the grid and folds that elastic_net.py wrote. Prints the seconds and the best RMSE.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[1], header = FALSE))
fold <- table[, 1]
y <- table[, 2]
X <- table[, -(1:2)]
penalties <- 10^seq(1, -10, length.out = 200)

fold_rmse <- function(number, mixture) {
  test <- fold == number
  fit <- glmnet(X[!test, ], y[!test], alpha = mixture, lambda = penalties, type.gaussian = "covariance")
  sqrt(colMeans((predict(fit, X[test, ], s = penalties) - y[test])^2))
}
tune <- function() {
  each_fold <- function(number) sapply(0:10 / 10, fold_rmse, number = number)
  by_fold <- parallel::mclapply(unique(fold), each_fold, mc.cores = as.integer(arguments[2]))
  min(Reduce(`+`, by_fold)) / length(by_fold)
}
seconds <- min(replicate(2, system.time(best <<- tune())[["elapsed"]]))
cat(seconds, best)
