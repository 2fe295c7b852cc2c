#include "ops/audio/wav.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/convert.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr uint16_t kPcm = 1;

template <typename T>
T Field(std::string_view bytes, size_t at) {
  T value;
  std::memcpy(&value, bytes.data() + at, sizeof value);
  return value;
}

void ReadFormat(std::string_view chunk, Wav& wav) {
  if (chunk.size() < 16) throw InvalidArgument("the WAV file's format chunk is too short");
  const auto encoding = Field<uint16_t>(chunk, 0), bits = Field<uint16_t>(chunk, 14);
  if (encoding != kPcm || bits != 16) {
    throw InvalidArgument("a WAV file must hold 16-bit PCM, but this has ", bits, " bits in the encoding ", encoding);
  }
  wav.channels = Field<uint16_t>(chunk, 2);
  wav.sample_rate = Field<int32_t>(chunk, 4);
  if (wav.channels == 0 || wav.sample_rate <= 0 || Field<uint16_t>(chunk, 12) != 2 * wav.channels) {
    throw InvalidArgument("the WAV file's format chunk is damaged");
  }
}

}  // namespace

Wav Wav::Parse(std::string_view file) {
  if (file.size() < 12 || !file.starts_with("RIFF") || file.substr(8, 4) != "WAVE")
    throw InvalidArgument("it isn't a WAV file");
  Wav wav;
  for (file.remove_prefix(12); file.size() >= 8;) {
    const size_t size = Field<uint32_t>(file, 4);
    if (size > file.size() - 8)
      throw InvalidArgument("the WAV file is cut short: a chunk of ", size, " bytes has only ", file.size() - 8);
    if (file.starts_with("fmt ")) ReadFormat(file.substr(8, size), wav);
    if (file.starts_with("data") && wav.channels > 0) {
      wav.data = file.substr(8, size);
      return wav;
    }
    file.remove_prefix(std::min(file.size(), 8 + size + size % 2));
  }
  throw InvalidArgument("the WAV file has no samples after a format chunk");
}

void Wav::Read(int64_t count, int64_t width, float* out) const {
  const int64_t present = std::min(count, frames());
  for (int64_t channel = 0; channel < width; ++channel) {
    const int64_t source = std::min(channel, channels - 1);
    for (int64_t i = 0; i < present; ++i)
      out[i * width + channel] = Field<int16_t>(data, 2 * (i * channels + source)) / 32768.f;
  }
  std::fill(out + present * width, out + count * width, 0.f);
}

std::string EncodeWav(std::span<const float> samples, int64_t channels, int32_t sample_rate) {
  constexpr size_t kHeaderRest = 36;
  const size_t bytes = 2 * samples.size();
  if (sample_rate < 1 || channels < 1 || channels > INT16_MAX || bytes > UINT32_MAX - kHeaderRest) {
    throw InvalidArgument("a WAV file can't hold ", samples.size(), " samples in ", channels, " channels at ",
                          sample_rate, " Hz");
  }
  std::string file;
  const auto put = [&](std::string_view tag, auto... fields) {
    file += tag;
    (file.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  };
  put("RIFF", uint32_t(kHeaderRest + bytes));
  put("WAVEfmt ", uint32_t{16}, kPcm, uint16_t(channels), sample_rate, uint32_t(2 * channels * sample_rate),
      uint16_t(2 * channels), uint16_t{16});
  put("data", uint32_t(bytes));
  for (const float sample : samples) put("", Convert<int16_t>(std::round(sample * 32768)));
  return file;
}

}  // namespace sluice::internal
