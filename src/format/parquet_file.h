/*
 * parquet_file.h
 *		Columns laid out as a file: row groups, and the footer that describes them.
 */
#ifndef RIVET_PARQUET_FILE_H
#define RIVET_PARQUET_FILE_H

#include "storage/buffile.h"

#include "format/parquet_column.h"

typedef struct ParquetFile
{
	const RowPlan *plan;
	ParquetPages *pages;
	int ncolumns;
	ParquetColumn *columns;

	Outbox *relay; /* see parquet_relay(); or NULL */

	/* The rest is private. */
	int64 rows;
	int64 group_rows;
	int ngroups;
	StringInfoData groups; /* the footer's RowGroups that are not in `spill` */
	BufFile *spill;
	Thrift group; /* the RowGroup that is being written */
} ParquetFile;

/* The caller initializes the columns. */
extern void parquet_file_init(ParquetFile *file, const RowPlan *plan, ParquetPages *pages);

/* For when every column has been given a row. */
extern void parquet_file_end_row(ParquetFile *file);

/* As parquet_end_group() and parquet_take_group(). */
extern void parquet_file_end_group(ParquetFile *file);
extern void parquet_file_take_group(ParquetFile *file, Parcel *parcel);

/* Outputs the rest, and is then ready for another file. */
extern void parquet_file_end(ParquetFile *file);

#endif
