// Runs the `sluice` command as a user would.
#pragma once

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "io/file.h"
#include "io/text.h"
#include "sluice/data.h"
#include "sluice/model.h"
#include "tests/support/testing.h"

namespace sluice {

class CommandTest : public ::testing::Test {
 protected:
  struct Outcome {
    nlohmann::json json() const { return nlohmann::json::parse(out); }

    int status = -1;
    std::string out, err;
  };

  // In the scratch folder. The words of `line` are separated by single spaces.
  pid_t Start(const std::string& line) {
    std::vector<std::string> words = internal::SplitAt("sluice " + std::string(internal::Trim(line)), ' ');
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    const pid_t child = fork();
    if (child != 0) return child;
    if (chdir(folder.path().c_str()) != 0) _exit(127);
    dup2(creat(".stdout", 0600), STDOUT_FILENO);
    dup2(creat(".stderr", 0600), STDERR_FILENO);
    execv(SLUICE_COMMAND, argv.data());
    _exit(127);
  }

  Outcome Finish(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, internal::ReadFile(folder / ".stdout"),
            internal::ReadFile(folder / ".stderr")};
  }

  Outcome Succeeds(const std::string& line) {
    Outcome outcome = Finish(Start(line));
    EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome.err;
    return outcome;
  }

  // Returns the message.
  std::string Fails(const std::string& line, int status = 1) {
    const Outcome outcome = Finish(Start(line));
    EXPECT_EQ(outcome.status, status) << line << "\n" << outcome.err;
    return outcome.err;
  }

  void Write(const std::string& name, std::string_view bytes) { internal::WriteFile(folder / name, bytes); }
  // The graph of `s`, with no weights.
  void WriteGraph(const std::string& name) { Write(name, s.graph()->ToGraphDef()); }

  ScratchFolder folder;
  Scope s;
};

}  // namespace sluice
