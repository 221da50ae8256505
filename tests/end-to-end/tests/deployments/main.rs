//! The product where it is deployed, each test on a machine of its own.

mod apptainer;
mod frameworks;
mod images;
mod kubernetes;
mod machine;
mod slurm;
