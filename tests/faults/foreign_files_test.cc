// Files as other systems and programs save them, in programs with other locales.
#include <clocale>
#include <filesystem>
#include <locale>

#include "io/image/image.h"
#include "sluice/checkpoint.h"
#include "sluice/ops/math.h"
#include "tests/cli/command.h"

// glibc never frees its copy of LOCPATH.
extern "C" const char* __lsan_default_suppressions() { return "leak:argz_add_sep"; }

namespace sluice {
namespace {

using namespace std::string_literals;
using internal::ReadFile;

// ASCII text with CRLF, as Notepad and PowerShell write it: bare, and behind each byte-order mark.
std::vector<std::string> AsWindowsSaves(std::string_view text) {
  std::string plain, little = "\xff\xfe", big = "\xfe\xff";
  for (const char c : text) plain += c == '\n' ? "\r\n" : std::string(1, c);
  for (const char c : plain) little += {c, '\0'}, big += {'\0', c};
  return {plain, "\xef\xbb\xbf" + plain, little, big};
}

std::string FromHex(std::string_view hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(i, 2)), {}, 16));
  return bytes;
}

class ForeignFilesTest : public CommandTest {
 protected:
  std::string File(const std::string& name, std::string_view bytes) {
    Write(place + name, bytes);
    return folder / place + name;
  }
  std::function<void()> Reading(std::string_view csv) {
    return [path = File("t.csv", csv)] { ReadTensor(path, {.dtype = DType::kFloat}); };
  }

  // y = 1.5 x + 0.25, with one number in the graph and one in the checkpoint.
  void ExportModel() {
    const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat);
    const Variable shift = ops::Variable(s.WithName("shift"), 0.0);
    ops::Add(s.WithName("y"), x * 1.5, shift);
    Session session(s.graph());
    session.SetVariable(shift, Tensor::Scalar(0.25F));
    Export(session, folder / place + "m.pbtxt");
  }
  static Tensor AnswerOf(const std::string& path) {
    return Model::Load(path).Run({{"x", Tensor::Scalar(2.0F)}}, {"y"})[0];
  }

  const std::string place = "données d'été [1]/";
  const Tensor table = Tensor::Of({1.5F, -2.0F, 3.0F, 4.25F}, {2, 2}), answer = Tensor::Scalar(3.25F);
};

TEST_F(ForeignFilesTest, TextFromWindowsReadsTheSame) {
  for (const auto& [name, text] : std::map<std::string, std::string>{{"t.csv", "Title\n\na;b;\n1,5;-2;\n;;\n3;4,25;\n"},
                                                                     {"t.txt", "1.5\t-2\n3\t4.25\n"},
                                                                     {"t.json", "[[1.5, -2],\n [3, 4.25]]\n"},
                                                                     {"t.jsonl", "[1.5, -2]\n[3, 4.25]\n"}}) {
    for (const std::string& saved : AsWindowsSaves(text))
      EXPECT_THAT(ReadTensor(File(name, saved)), IsTensor(table)) << name;
  }
  ExportModel();
  for (const std::string& saved : AsWindowsSaves(ReadFile(folder / place + "m.pbtxt"))) {
    EXPECT_THAT(AnswerOf(File("m.pbtxt", saved)), IsTensor(answer));
  }
  WriteCheckpoint(folder / place + "other", {{"shift", Tensor::Scalar(9.0F)}});
  // As TensorFlow writes a path, and as people type one.
  for (const char* path : {"m", R"(C:\\runs\\m)", R"(C:\Users\new\m)", R"(.\m)"}) {
    for (const std::string& saved : AsWindowsSaves(StrCat("model_checkpoint_path: \"", path, "\"\n"))) {
      File("checkpoint", saved);
      EXPECT_THAT(AnswerOf(folder / place), IsTensor(answer)) << path;
    }
  }
}

TEST_F(ForeignFilesTest, TablesFromPandasAndRLoseTheirRowNumbersAndNoRow) {
  for (const char* text : {",a,b\n0,1.5,-2\n1,3,4.25\n", "\"\",\"a\",\"b\"\n\"1\",1.5,-2\n\"2\",3,4.25\n"}) {
    EXPECT_THAT(ReadTensor(File("t.csv", text)), IsTensor(table)) << text;
  }
  EXPECT_THAT(ReadTensor(File("t.csv", "Results\n1,-2\n3,4\n")), IsTensor(Tensor::Of<int64_t>({1, -2, 3, 4}, {2, 2})));
  for (const auto& [text, message] : std::map<std::string, std::string>{{"a\n1\n\"\"\n3\n", "line 3"},
                                                                        {"NA\n1\n3\n", "line 1"},
                                                                        {"x\r\r\n1,5\r\r\n2,5\r\r\n", "decimal comma"},
                                                                        {"x\n1,5\n2,5e3\n", "decimal comma"},
                                                                        {"a\0,\0b\0\n\0"s, "UTF-16"}}) {
    EXPECT_THAT(Reading(text), ThrowsError(Code::kInvalidArgument, HasSubstr(message))) << text;
  }
}

TEST_F(ForeignFilesTest, EveryKindOfImageGivesTheSamePixels) {
  const auto pixels = [&](const std::string& bytes) {
    return ReadTensor(File("i.PNG", bytes), {.image = {.channels = 3}});
  };
  const Tensor colour = Tensor::Of<uint8_t>({255, 0, 0, 10, 20, 30}, {1, 2, 3});
  const Tensor grey = Tensor::Of<uint8_t>({7, 7, 7, 200, 200, 200}, {1, 2, 3});
  const std::string paletted = FromHex(  // One bit a pixel, and the first colour is transparent.
      "89504e470d0a1a0a0000000d4948445200000002000000010103000000ceecedc900000006504c5445ff00000a141e98957de300"
      "00000174524e530040e6d8660000000a49444154789c63700000004200412937f4ef0000000049454e44ae426082");
  EXPECT_THAT(pixels(paletted), IsTensor(colour));
  EXPECT_THAT(pixels(internal::EncodePng(Tensor::Of<uint16_t>({65535, 0, 0, 0, 2570, 5140, 7710, 99}, {1, 2, 4}))),
              IsTensor(colour));
  EXPECT_THAT(pixels(internal::EncodePng(Tensor::Of<uint8_t>({7, 200}, {1, 2, 1}))), IsTensor(grey));
  EXPECT_THAT(pixels(internal::EncodePng(Tensor::Of<uint8_t>({7, 0, 200, 128}, {1, 2, 2}))), IsTensor(grey));
  const Tensor photo = RandomTensor(DType::kFloat, {20, 30, 3}, 1, 0, 255).Cast(DType::kUInt8);
  EXPECT_THAT(pixels(internal::EncodeJpeg(photo, {.progressive = true})),
              IsTensor(pixels(internal::EncodeJpeg(photo))));
}

TEST_F(ForeignFilesTest, WritingToAnOpenStreamKeepsWhatItHolds) {
  const internal::Descriptor log(open(File("log", "before\n").c_str(), O_WRONLY | O_APPEND));
  internal::WriteFile(StrCat("/dev/fd/", log.get()), "after\n");
  EXPECT_EQ(ReadFile(folder / place + "log"), "before\nafter\n");
}

// Turkish has a decimal comma, and an "I" that is not the capital of "i".
TEST_F(ForeignFilesTest, AProgramsLocaleChangesNothing) {
  if (std::system(StrCat("localedef -i tr_TR -f ISO-8859-9 ", folder / "tr_TR").c_str()) != 0) {
    GTEST_SKIP() << "the package `locales` is not installed";
  }
  setenv("LOCPATH", folder.path().c_str(), 1);
  const std::locale usual = std::locale::global(std::locale("tr_TR"));
  const std::shared_ptr<void> restore(nullptr, [&](void*) { std::locale::global(usual), unsetenv("LOCPATH"); });
  ASSERT_STREQ(std::localeconv()->decimal_point, ",");

  const Output text = s.WithDevice("/device:CPU:0").Apply("AsString", {1234.5}, {{"precision", 1}});
  EXPECT_THAT(Evaluate(text), IsTensor(Tensor::Scalar("1234.5")));
  EXPECT_THAT(Evaluate(s.Apply("StringToNumber", {text})), IsTensor(Tensor::Scalar(1234.5F)));
  EXPECT_THAT(Evaluate(s.Apply("StringLower", {"TITLE"})), IsTensor(Tensor::Scalar("title")));
  EXPECT_THAT(Evaluate(s.Apply("ArgMax", {{1.0, 2.0}, 0})), IsTensor(Tensor::Scalar(int64_t{1})));
  ExportModel();
  EXPECT_THAT(AnswerOf(folder / place + "m.pbtxt"), IsTensor(answer));
  for (const std::string& source : {File("t.csv", "1.5,-2\n3,4.25\n"), File("t.json", "[[1.5, -2], [3, 4.25]]")}) {
    EXPECT_THAT(ReadTensor(source), IsTensor(table)) << source;
  }
  EXPECT_EQ(StrCat(1234567, " ", 1.5), "1234567 1.5");
}

}  // namespace
}  // namespace sluice
