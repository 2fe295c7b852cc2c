// Starts ranks under Open MPI's mpirun: on this machine alone, over shared memory, and never for long.
#pragma once

#include "tests/cli/command.h"

namespace sluice {

class MpirunTest : public CommandTest {
 protected:
  using Words = std::vector<std::string>;

  void SetUp() override {
    if (std::string_view(SLUICE_MPIRUN).empty()) GTEST_SKIP() << "this build has no MPI";
  }

  // `ranks` is the rest of mpirun's line, such as {"-np", "2", "program"}. It runs in the scratch folder.
  pid_t Launch(const Words& ranks) {
    Words words = {SLUICE_MPIRUN, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "120"};
    words.insert(words.end(), ranks.begin(), ranks.end());
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    const pid_t child = fork();
    if (child != 0) return child;
    if (chdir(folder.path().c_str()) != 0) _exit(127);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(creat(".stdout", 0600), STDOUT_FILENO);
    dup2(creat(".stderr", 0600), STDERR_FILENO);
    setenv("TMPDIR", folder.path().c_str(), 1);
    for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
    execv(argv[0], argv.data());
    _exit(127);
  }

  void UseSimulatedGpus(int cards) {
    environment["SLUICE_GPU_MODULE"] = SLUICE_SIMULATED_GPU;
    environment["SLUICE_SIMULATED_CARDS"] = StrCat(cards);
    environment["CUDA_VISIBLE_DEVICES"] = "0,1,2,3";
    environment["XDG_CACHE_HOME"] = folder / ".cache";
  }

  std::map<std::string, std::string> environment = {{"OMPI_MCA_pml", "ob1"},
                                                    {"OMPI_MCA_btl", "self,vader"},
                                                    {"OMPI_MCA_oob_tcp_if_include", "lo"},
                                                    {"OMPI_MCA_btl_vader_backing_directory", folder.path()},
                                                    {"LSAN_OPTIONS", "detect_leaks=0"},  // Open MPI has its own.
                                                    {"CUDA_VISIBLE_DEVICES", "-1"}};
};

}  // namespace sluice
