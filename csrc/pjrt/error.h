#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "pjrt_c_api.h"

namespace xlaplug {

// An error of the plugin, or of a check that ran before the plugin was called. It becomes an
// xlaplug.Error in Python. what() is the summary.
struct Error : std::runtime_error {
  Error(PJRT_Error_Code status, const std::string& summary, std::string next_step = "",
        std::string quoted = "")
      : std::runtime_error(summary),
        code(status),
        hint(std::move(next_step)),
        upstream(std::move(quoted)) {}

  PJRT_Error_Code code;
  std::string hint;
  // The part of the summary that the plugin or the system wrote. No other text may be matched.
  std::string upstream;
};

// A file that cannot be used as a PJRT plugin.
struct LoadError : Error {
  LoadError(const std::string& path, const std::string& problem, const std::string& next_step,
            const std::string& quoted = "")
      : Error(PJRT_Error_Code_FAILED_PRECONDITION, "Cannot load " + path + ": " + problem + ".",
              next_step, quoted) {}
};

// Memory that cannot be handed over without a copy.
struct SharingError : Error {
  SharingError(const std::string& summary, const std::string& next_step)
      : Error(PJRT_Error_Code_INVALID_ARGUMENT, summary, next_step) {}
};

// Another process of the job has failed.
struct RankFailure : Error {
  RankFailure(const std::string& summary, int failed_rank)
      : Error(PJRT_Error_Code_ABORTED, summary), rank(failed_rank) {}

  int rank;
};

inline Error InvalidArgument(const std::string& summary, const std::string& hint) {
  return {PJRT_Error_Code_INVALID_ARGUMENT, summary, hint};
}

inline Error FailedPrecondition(const std::string& summary, const std::string& hint) {
  return {PJRT_Error_Code_FAILED_PRECONDITION, summary, hint};
}

}  // namespace xlaplug
