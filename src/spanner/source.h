/*
 * source.h
 *		Reading a table or query of Spanner.
 */
#ifndef RIVET_SPANNER_SOURCE_H
#define RIVET_SPANNER_SOURCE_H

#include "row/source.h"

extern Source *spanner_source_define(const SourceSpec *spec, Config *config);

#endif
