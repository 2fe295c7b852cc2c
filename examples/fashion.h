// Fashion-MNIST, from Debian's package dataset-fashion-mnist or from the folder that FASHION_MNIST names.
#pragma once

#include <sluice/sluice.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// `part` is "train" or "t10k". A batch is float32 images of [n, 28, 28], from 0 to 255, and their int64 classes.
inline sluice::Dataset ReadFashion(const std::string& part) {
  const char* folder = std::getenv("FASHION_MNIST");
  const std::string stem = sluice::StrCat(folder ? folder : "/usr/share/datasets/fashion-mnist", '/', part);
  return sluice::Dataset({sluice::DataSource::Open(stem + "-images-idx3-ubyte.gz", {.dtype = sluice::DType::kFloat}),
                          sluice::DataSource::Open(stem + "-labels-idx1-ubyte.gz", {.dtype = sluice::DType::kInt64})});
}
