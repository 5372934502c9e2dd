/*
 * side.h
 *		A directory of Parquet files, for rivet_verify.
 */
#ifndef RIVET_FILES_SIDE_H
#define RIVET_FILES_SIDE_H

#include "row/side.h"
#include "row/sink.h"

extern Side *files_side(const Sink *sink, const char *owner);

#endif
