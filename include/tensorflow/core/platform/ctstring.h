/* Where some clients look for TF_TString. */
#include "tensorflow/c/tf_tstring.h"
