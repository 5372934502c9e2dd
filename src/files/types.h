/*
 * types.h
 *		The types of Parquet files: what the format allows, and its readers get back exactly.
 */
#ifndef RIVET_FILES_TYPES_H
#define RIVET_FILES_TYPES_H

#include "row/logical.h"

extern const TypeSystem files_types;

#endif
