// Compiles only if what libjpeg.h declares agrees with libjpeg-turbo's real headers.

#include <cstdio>

#include "images/kernels/jpeg/libjpeg.h"
#include "jpeglib.h"

namespace feedline::images::libjpeg {

#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs))

static_assert(sizeof(ErrorHandler) >= sizeof(jpeg_error_mgr));
SAME_FIELD(ErrorHandler, fail, jpeg_error_mgr, error_exit);
SAME_FIELD(ErrorHandler, warn, jpeg_error_mgr, emit_message);
SAME_FIELD(ErrorHandler, format, jpeg_error_mgr, format_message);

static_assert(sizeof(Input) >= sizeof(jpeg_source_mgr));
SAME_FIELD(Input, next, jpeg_source_mgr, next_input_byte);
SAME_FIELD(Input, left, jpeg_source_mgr, bytes_in_buffer);
SAME_FIELD(Input, start, jpeg_source_mgr, init_source);
SAME_FIELD(Input, refill, jpeg_source_mgr, fill_input_buffer);
SAME_FIELD(Input, skip, jpeg_source_mgr, skip_input_data);
SAME_FIELD(Input, resync, jpeg_source_mgr, resync_to_restart);
SAME_FIELD(Input, end, jpeg_source_mgr, term_source);

static_assert(sizeof(Decompressor) >= sizeof(jpeg_decompress_struct));
SAME_FIELD(Decompressor, errors, jpeg_decompress_struct, err);
SAME_FIELD(Decompressor, owner, jpeg_decompress_struct, client_data);
SAME_FIELD(Decompressor, input, jpeg_decompress_struct, src);
SAME_FIELD(Decompressor, width, jpeg_decompress_struct, image_width);
SAME_FIELD(Decompressor, height, jpeg_decompress_struct, image_height);
SAME_FIELD(Decompressor, components, jpeg_decompress_struct, num_components);
SAME_FIELD(Decompressor, stored_space, jpeg_decompress_struct, jpeg_color_space);
SAME_FIELD(Decompressor, wanted_space, jpeg_decompress_struct, out_color_space);
SAME_FIELD(Decompressor, scale_denominator, jpeg_decompress_struct, scale_denom);
SAME_FIELD(Decompressor, transform, jpeg_decompress_struct, dct_method);

static_assert(kVersions[1].number == JPEG_LIB_VERSION);
static_assert(kVersions[1].size == sizeof(jpeg_decompress_struct));
static_assert(kLongestMessage == JMSG_LENGTH_MAX);
static_assert(+kGrey == JCS_GRAYSCALE && +kRgb == JCS_RGB && +kYcc == JCS_YCbCr &&
              +kCmyk == JCS_CMYK && +kYcck == JCS_YCCK);
static_assert(+kAccurate == JDCT_ISLOW && +kFast == JDCT_IFAST);

}  // namespace feedline::images::libjpeg
