// Fashion-MNIST, from Debian's package dataset-fashion-mnist or from the folder that FASHION_MNIST names.
#pragma once

#include <sluice/sluice.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// `part` is "train" or "t10k". Images are [28, 28], from 0 to 255, and each has a class from 0 to 9.
struct Fashion {
  explicit Fashion(const std::string& part) {
    const char* folder = std::getenv("FASHION_MNIST");
    const std::string stem = sluice::StrCat(folder ? folder : "/usr/share/datasets/fashion-mnist", '/', part);
    images = stem + "-images-idx3-ubyte.gz";
    labels = stem + "-labels-idx1-ubyte.gz";
  }

  std::string images, labels;
};
