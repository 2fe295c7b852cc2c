// The whole C++ API, but for the opt-in headers eigen.h and proto.h.
#pragma once

#include "sluice/checkpoint.h"
#include "sluice/data.h"
#include "sluice/distributed.h"
#include "sluice/error.h"
#include "sluice/gradient_check.h"
#include "sluice/gradients.h"
#include "sluice/graph.h"
#include "sluice/model.h"
#include "sluice/nn.h"
#include "sluice/op_registry.h"
#include "sluice/ops.h"
#include "sluice/plugin.h"
#include "sluice/scope.h"
#include "sluice/session.h"
#include "sluice/tensor.h"
#include "sluice/train.h"
