/*
 * parquet_statistics.h
 *		The bounds of a column chunk's values, by which readers skip row groups.
 */
#ifndef RIVET_PARQUET_STATISTICS_H
#define RIVET_PARQUET_STATISTICS_H

#include "format/parquet_plain.h"
#include "format/thrift.h"

/* Longer values are cut. */
#define PARQUET_BOUND_LENGTH 64

/* The start of a value.  One byte more than is written tells that it must be cut. */
typedef struct ParquetBound
{
	int length;
	char data[PARQUET_BOUND_LENGTH + 1];
} ParquetBound;

/* Begins as zeros. */
typedef struct ParquetStatistics
{
	int64 nulls;
	bool has_bounds;
	int64 least; /* of numbers; a float's bits are turned so that they order as an integer */
	int64 greatest;
	ParquetBound first; /* of byte arrays and fixed bytes */
	ParquetBound last;
} ParquetStatistics;

extern void parquet_statistics_add(ParquetStatistics *statistics, const ParquetValues *values);

/* Writes the fields of the format's Statistics.  The bounds of text stay valid UTF-8. */
extern void parquet_statistics_write(const ParquetStatistics *statistics, ParquetType type,
									 bool is_text, Thrift *thrift);

#endif
