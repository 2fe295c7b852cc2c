// What the command prints: results to stdout, and everything else to stderr.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/analysis.h"
#include "sluice/text.h"

namespace sluice::cli {

// Spells out control characters but newlines, since names come from files and a terminal would obey them.
std::string Printable(std::string_view text);

void Print(std::string_view text);
void PrintRaw(std::string_view bytes);
// Throws if stdout could not take all that was printed.
void FlushResults();
// A line on stderr: bare, or after the command's name.
void Log(std::string_view line);
void Note(std::string_view message);
// While muted, nothing at all is printed.
void Mute(bool muted);

// Indented lines, with the cells in columns.
std::string Columns(const std::vector<std::vector<std::string>>& rows);
std::string ShellQuoted(const std::string& word);

// A bar that redraws itself on a terminal. Anywhere else it is a plain line now and then.
class Progress {
 public:
  explicit Progress(int64_t total, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `done` is in the unit of the total, and `examples` counts those since the last call.
  void Advance(int64_t done, int64_t examples);
  bool IsDue() const;
  // Shows `status`, then the speed and the time left. A line that is `kept` stays on a terminal too.
  void Show(std::string_view status, bool kept = false);
  double examples_per_second() const;

 private:
  using Clock = std::chrono::steady_clock;

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  const int64_t total_, first_;
  int64_t done_, examples_ = 0;
  const Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
};

}  // namespace sluice::cli
